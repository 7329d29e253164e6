"""`hf://`: the Hugging Face Hub."""
