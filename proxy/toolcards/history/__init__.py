"""Recognising earlier turns in a request, and rebuilding a history that the backend accepts.

    pairing   each result is put beside its call, while a protocol loads the request
    replies   the replies are found among the messages, and hashed
    matching  each is matched with a stored turn
    locate    questions and answers are folded away, which shows where the request stands
    recall    what the client lost is put back, or read from the reply's markup
    steps     the history mode is applied, and whatever model APIs forbid is repaired
    rebuild   all of it in order, around the look-up in the store

No stage changes the request's own messages, so comparing with them tells whether anything changed.
"""
