"""A scripted model that keeps no state: each answer follows from the request, as the model received it."""
