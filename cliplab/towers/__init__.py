"""Network parts that are not the lesson."""
