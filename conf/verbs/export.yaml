# @package _global_
voice: null  # a run folder, a voice folder, a checkpoint or a published voice
format: piper  # piper (VITS) and onnx (StyleTTS 2): FILE.onnx and FILE.onnx.json; voice: a folder of our own
out: null
allow: []  # classes of your own that the voice may name, in full, such as [toy.Hummer]
