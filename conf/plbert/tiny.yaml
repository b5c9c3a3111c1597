# @package model.plbert
_target_: tts_trainer.models.styletts2.PlBert
embedding_width: 32
width: 64
heads: 2
feed_forward_width: 128
repeats: 2
max_tokens: 512
