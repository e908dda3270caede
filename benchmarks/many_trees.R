# Times stablelearner on a CSV file whose last column is the class. Prints seconds.
suppressMessages({
  library(stablelearner)
  library(rpart)
})
rows <- read.csv(commandArgs(trailingOnly = TRUE)[1], stringsAsFactors = TRUE)
set.seed(0)
# The same size limits as the Python tree, and none of rpart's optional extra work.
model <- rpart(class ~ ., data = rows, control = rpart.control(
  maxdepth = 4, minbucket = 7, minsplit = 20, cp = 0,
  xval = 0, maxcompete = 0, maxsurrogate = 0
))
best <- function(job) min(replicate(2, system.time(job())[["elapsed"]]))
cat(
  best(function() stabletree(model, data = rows, B = 500)),
  best(function() stability(model, control = stab_control(B = 250, evaluate = "ALL")))
)
