"""The files of `torch.save`, read without torch and without running their code."""
