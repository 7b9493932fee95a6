-- uses: store/base
-- Reply: the server's time, in ms.

return read_clock()
