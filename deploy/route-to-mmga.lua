-- Orthanc: forward each spine CT image to the modality named "mmga", and keep trying until mmga has it.
-- docs/node.md says how to install it. Change IsForMmga to choose other images.

function IsForMmga(tags)
  local described = string.upper((tags['StudyDescription'] or '') .. ' ' .. (tags['BodyPartExamined'] or ''))
  return tags['Modality'] == 'CT' and (described:find('SPINE') or described:find('LUMBAR'))
end

MMGA_RETRY_S = 30           -- The pause after mmga did not answer.
MMGA_REFUSED_RETRY_S = 600  -- The pause for an image that mmga refused.

local MODALITY = '/modalities/mmga'
local LARGEST_BATCH = 500

local owed = {}        -- The IDs of the instances that mmga lacks, as a set.
local owedFile = nil   -- The same, one a line, so that they survive a restart of Orthanc.
local batches = {}     -- Those that wait: lists of IDs. A list has refusedAt if mmga refused it.
local sending = nil    -- The batch that is under way, with its job.
local downAt = nil     -- When mmga last did not answer.

local function write(path, mode, text)
  local file = io.open(path, mode)
  local isWritten = file and file:write(text)
  if file and file:close() and isWritten then return true end
  print('mmga: cannot write ' .. path .. ', so a restart of Orthanc would lose the unsent images')
  return false
end

local function save()
  local lines = {}
  for id in pairs(owed) do lines[#lines + 1] = id .. '\n' end
  if write(owedFile .. '.part', 'w', table.concat(lines)) then os.rename(owedFile .. '.part', owedFile) end
end

-- A time in the future comes from a clock that was ahead.
local function isWithin(seconds, since)
  return since and since <= os.time() and os.time() < since + seconds
end

local function queue(id)
  owed[id] = true
  local last = batches[#batches]
  if not last or last.isPart or #last >= LARGEST_BATCH then
    last = {}
    batches[#batches + 1] = last
  end
  last[#last + 1] = id
end

-- Returns the job's ID, or nil. Orthanc starts no job that names a deleted instance, so those leave the batch.
local function startJob(batch)
  local ids = {}
  for index = #batch, 1, -1 do
    if RestApiGet('/instances/' .. batch[index]) then
      table.insert(ids, 1, batch[index])
    else
      owed[table.remove(batch, index)] = nil
    end
  end
  local answer = #ids > 0 and RestApiPost(MODALITY .. '/store', DumpJson({Resources = ids, Asynchronous = true}, true))
  return answer and ParseJson(answer)['ID'] or nil
end

local function takeDueBatch()
  for index, batch in ipairs(batches) do
    if not isWithin(MMGA_REFUSED_RETRY_S, batch.refusedAt) then return table.remove(batches, index) end
  end
end

-- Start the next batch, unless one is under way or it is too early to try again.
function ForwardToMmga()
  while not sending and not isWithin(MMGA_RETRY_S, downAt) do
    local batch = takeDueBatch()
    if not batch then return end
    batch.job = startJob(batch)
    if batch.job then
      sending = batch
    elseif #batch > 0 then
      print('mmga: cannot start a job. DicomModalities must have "mmga"')
      table.insert(batches, 1, batch)
      downAt = os.time()
    else
      save()
    end
  end
end

-- A job ends at the first image that is refused. Halving finds that image, so that it keeps back no other.
local function putBack(batch)
  if not RestApiPost(MODALITY .. '/echo', '{}') then
    print('mmga: no answer. The images are kept, and will be sent again')
    table.insert(batches, 1, batch)
    downAt = os.time()
  elseif #batch == 1 then
    print('mmga: instance ' .. batch[1] .. ' was not taken, and will be sent again')
    batches[#batches + 1] = {batch[1], isPart = true, refusedAt = os.time()}
  else
    local halves = {{isPart = true}, {isPart = true}}
    for index, id in ipairs(batch) do table.insert(halves[index <= #batch / 2 and 1 or 2], id) end
    table.insert(batches, 1, halves[2])
    table.insert(batches, 1, halves[1])
  end
end

local function load()
  if owedFile then return end
  local config = GetOrthancConfiguration()
  owedFile = (config['IndexDirectory'] or config['StorageDirectory'] or 'OrthancStorage') .. '/mmga-unsent.txt'
  local file = io.open(owedFile)
  if not file then return end
  for id in file:lines() do
    if id ~= '' and not owed[id] then queue(id) end
  end
  file:close()
end

function Initialize()
  load()
  ForwardToMmga()
end

function OnStoredInstance(instanceId, tags)
  load()
  if IsForMmga(tags) then
    write(owedFile, 'a', instanceId .. '\n')
    queue(instanceId)
  end
  ForwardToMmga()
end

function OnJobSuccess(jobId)
  if not sending or sending.job ~= jobId then return end
  for _, id in ipairs(sending) do owed[id] = nil end
  for _, batch in ipairs(batches) do  -- An instance that was stored again meanwhile is still owed.
    for _, id in ipairs(batch) do owed[id] = true end
  end
  sending = nil
  save()
  ForwardToMmga()
end

function OnJobFailure(jobId)
  if not sending or sending.job ~= jobId then return end
  local batch = sending
  sending = nil
  putBack(batch)
  ForwardToMmga()
end

OnStableStudy = ForwardToMmga
OnHeartBeat = ForwardToMmga
