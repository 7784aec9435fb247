"""The decisions that curves are learnt for: objectives, and the sharing of a budget."""
