-- uses: semantic/learning
-- Makes an invalidated call run its body, even if another call has renewed the proposed answer.
-- args: barrier, task, limits.

if read_valid_from() then save(find(args.barrier) or create(args.barrier), 0) end
return reply()
