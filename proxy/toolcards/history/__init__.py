"""Recognising earlier replies in a request, and rebuilding a history that the backend accepts.

    pairing   each result is put beside its call, while a protocol loads the request
    recall    the replies among the turns are matched with stored ones, or read from their markup
    steps     the history mode is applied, and whatever model APIs forbid is repaired
    rebuild   all of it in order, around the look-up in the store

No stage changes the request's own turns, so comparing with them tells whether anything changed.
"""
