# Adds one day's orders, joined with their customers, to a dataset that grows each night.
#
#   tfshard run examples/jobs/query.yaml --set database=postgresql://trainer@db/shop \
#       --set day=2026-01-31
#
# PostgreSQL's password comes from PGPASSWORD or ~/.pgpass. `database` may also be a SQLite file.
parameters:
  output: out/orders
inputs: ${database}
output: ${output}
query: |
  SELECT orders.id, orders.day, orders.amount, customers.country
  FROM orders JOIN customers ON customers.id = orders.customer_id
  ORDER BY orders.id
where: day = '${day}'
lossless: true
append: true
