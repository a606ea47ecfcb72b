"""Looking inside CLIP: heatmaps, the modality gap, and what excites a unit."""
