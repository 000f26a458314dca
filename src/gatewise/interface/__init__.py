"""What a task must offer without torch: a pipeline, and perhaps a streamer."""
