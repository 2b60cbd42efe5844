"""Floor plans of meshed rooms: walls, doorways, areas and heights, as SVG, DXF and JSON."""
