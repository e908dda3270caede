# Times stablelearner on a CSV file whose last column is the class. Prints seconds.
suppressMessages({
  library(stablelearner)
  library(rpart)
})
rows <- read.csv(commandArgs(trailingOnly = TRUE)[1], stringsAsFactors = TRUE)
set.seed(0)
# Both have the size limits of the Python tree. The first keeps rpart's default extras
# (cross-validation, competing and surrogate splits), and the second does without them.
usual <- rpart(class ~ ., data = rows, maxdepth = 4, minbucket = 7, minsplit = 20, cp = 0)
lean <- rpart(
  class ~ ., data = rows, maxdepth = 4, minbucket = 7, minsplit = 20, cp = 0,
  xval = 0, maxcompete = 0, maxsurrogate = 0
)
seconds <- function(job) system.time(job)[["elapsed"]]
cat(
  seconds(stabletree(usual, data = rows, B = 500)),
  seconds(stabletree(lean, data = rows, B = 500)),
  seconds(stability(lean, control = stab_control(B = 250, evaluate = "ALL")))
)
