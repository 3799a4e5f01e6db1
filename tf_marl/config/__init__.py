"""Reading, recording and checking gin configs."""
