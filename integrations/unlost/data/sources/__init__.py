"""Reads the chat histories that other programs wrote, as a stream of conversations.

`reading` turns a file or a database into records. `records` finds the messages in each record, with the help of
`messages` and `fields`. `grouping` sorts the messages into conversations, and `ordering` puts each in order.
"""
