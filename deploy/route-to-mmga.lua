-- Orthanc: forward each spine CT image, as it arrives, to the modality named "mmga".
function OnStoredInstance(instanceId, tags, metadata, origin)
  local described = string.upper((tags['StudyDescription'] or '') .. ' ' .. (tags['BodyPartExamined'] or ''))
  if tags['Modality'] == 'CT' and (described:find('SPINE') or described:find('LUMBAR')) then
    SendToModality(instanceId, 'mmga')
  end
end
