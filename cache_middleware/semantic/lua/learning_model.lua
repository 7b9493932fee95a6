-- uses: semantic/learning
-- Keeps a model, unless its evidence has started again meanwhile.
-- args: evidence; seen, its serial; task, status.  ARGV[2]: the model.

local evidence = find(args.evidence)
if evidence and evidence.serial == args.seen and call('EXISTS', fields(evidence)) == 1 then
  call('HSET', fields(evidence), 'model', ARGV[2])
  set_status(args.status)
end
return reply()
