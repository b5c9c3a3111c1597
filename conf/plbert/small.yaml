# @package model.plbert
_target_: tts_trainer.models.styletts2.PlBert
embedding_width: 64
width: 128
heads: 2
feed_forward_width: 256
repeats: 2
max_tokens: 512
