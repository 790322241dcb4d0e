"""Using a trained network: scores, features, attention, interventions and ONNX. No Lightning."""
