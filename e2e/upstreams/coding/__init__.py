"""A scripted model for real coding agents, under the providers' own names.

It keeps no state of a job: it works out each step from the conversation as it arrives, as a model must. So whatever
stands in a file's place there, be it a placeholder or a mask, flows into the next edit.
"""
