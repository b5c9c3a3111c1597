# @package model.plbert
_target_: tts_trainer.models.styletts2.PlBert
embedding_width: 128
width: 768
heads: 12
feed_forward_width: 2048
repeats: 12
max_tokens: 512
