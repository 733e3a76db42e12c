"""`make demo`: an agent behind Outrider, with what it sent and what got through."""
