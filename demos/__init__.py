"""The Gradio demo. It has no prompt, parser or drawing of its own."""
