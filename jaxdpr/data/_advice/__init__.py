"""`Advisor`: from a table and a goal to advice, and the loop that follows it on a simulator."""
