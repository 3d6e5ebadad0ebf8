"""A measurement's part of a report, its tables for a paper, and limits across a sweep."""
