# A column of text in two tables. --model.encoder tfidf needs no download.
#   --data.source a.csv --data.target b.csv --data.label sentiment
seed: 0
data:
  text: text
  label: label
model:
  encoder: sentence-transformers/all-MiniLM-L6-v2
