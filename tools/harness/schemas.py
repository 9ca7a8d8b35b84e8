REVIEW = {
    "type": "object",
    "properties": {
        "observations": {
            "type": "array",
            "items": {"type": "string", "minLength": 3, "maxLength": 30},
            "minItems": 1,
            "maxItems": 2,
        },
        "title": {"type": "string", "maxLength": 30},
        "confidence": {"type": "number", "minimum": 0, "maximum": 1},
        "potential_threat_level": {"type": "integer", "minimum": 0, "maximum": 2},
        "other_concerns": {
            "anyOf": [
                {"type": "array", "items": {"type": "string", "maxLength": 20}, "maxItems": 1},
                {"type": "null"},
            ]
        },
    },
    "required": ["observations", "title", "confidence", "potential_threat_level", "other_concerns"],
    "additionalProperties": False,
}
"""The kind of schema that Frigate sends: string lengths, array lengths, numeric bounds and `anyOf`."""
