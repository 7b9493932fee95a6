-- uses: store/records
-- Takes back the count of a call that could not use the record that answered it.
-- args: task; serial; outcome; once; drop, to remove the record too.  Reply: nothing.

local record = args.drop and drop(args.serial) or read_record(args.serial)
count(args.outcome, -1, record and record.credits, nil, record and record.kind)
return reply()
