# Teaches Kokoro-82M a new voice, on a CPU or a GPU. The longer the run, the more of the model it trains.
defaults:
  - override /model: kokoro

size: base
init_from: onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx
