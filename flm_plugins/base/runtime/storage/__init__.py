"""What is kept on disk: downloads and converted graphs, in folders that are whole or absent."""
