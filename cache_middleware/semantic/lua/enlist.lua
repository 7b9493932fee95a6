-- uses: semantic/enlisting
-- args: serial, scope.  Reply: whether the flight is still there.

return reply(enlist() and 1 or 0)
