"""From planned work to events. It knows neither HTTP nor any protocol."""
