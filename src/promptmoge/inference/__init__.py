"""`load_model` and `infer`: check, fill, calibrate, network, attach, geometry."""
