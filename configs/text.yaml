# A column of text in two tables. For a pretrained sentence encoder, add --model.encoder sentence.
#   --data.source a.csv --data.target b.csv --data.label sentiment
seed: 0
data:
  text: text
  label: label
model:
  encoder: tfidf
