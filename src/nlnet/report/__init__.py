"""A run or a sweep as one HTML file that needs no server and no network."""
