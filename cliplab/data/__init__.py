"""Reading what users bring: images, label lists, tables and data sets."""
