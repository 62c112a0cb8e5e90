"""The torch modules of Diffuse to Detect and AEWGAN."""
