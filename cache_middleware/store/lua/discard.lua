-- uses: store/records
-- Drops one record, the record that its run read last, and so on down.
-- args: serial.  Reply: nothing.

local record = drop(args.serial)
while record and record.last do record = drop(record.last) end
return reply()
