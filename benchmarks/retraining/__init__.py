"""Does an anchored tree score as a refit does, and how much less does it change?"""
