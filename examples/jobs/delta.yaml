# Converts the recent German and French rows of a Delta table, as the table is now.
#
#   tfshard run examples/jobs/delta.yaml --set table=gs://lake/events --set since=2026-01-01
#
# A second run does nothing until the table changes. Add --as-of 12 to read its version 12.
parameters:
  output: out/events
inputs: ${table}
output: ${output}
columns: [user_id, day, country, amount]
where: day >= '${since}' AND country IN ('DE', 'FR')
split: {train: 0.9, test: 0.1}
split_key: user_id
lossless: true
overwrite: true
