# Two tables: CSV, TSV or Parquet. For numeric labels add --data.task regression.
#   --data.source a.csv --data.target b.csv --data.label disease
seed: 0
data:
  label: label
model:
  encoder: table
