"""The fine-tuning task with one step a round, which needs as much memory as any number does."""

from support import finetune

finetune.STEPS = 1
train, score = finetune.train, finetune.score
