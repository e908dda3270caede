# Fits party::ctree to each job that learners_drivers.py has written into a folder.
suppressMessages(library(party))
arguments <- commandArgs(trailingOnly = TRUE)
budget <- as.numeric(arguments[2])

# The first column holds the weights, and the last one the class.
read_job <- function(path) {
  lines <- readLines(path)
  header <- grep("^@attribute", lines, value = TRUE)
  data <- read.csv(
    text = lines[-seq_len(match("@data", lines))], header = FALSE, na.strings = "?",
    colClasses = "numeric", col.names = sub("@attribute (\\S+).*", "\\1", header)
  )
  for (column in grep("{", header, fixed = TRUE)) {
    count <- lengths(strsplit(header[column], ","))
    data[[column]] <- factor(data[[column]], levels = seq_len(count) - 1)
  }
  data
}

for (job in strsplit(readLines(file.path(arguments[1], "jobs")), "\t")) {
  train <- read_job(paste0(job[1], ".train"))
  test <- read_job(paste0(job[1], ".test"))[-1]
  weights <- train[[1]]
  train <- train[-1]
  controls <- eval(str2lang(sprintf("ctree_control(%s)", paste(job[-1], collapse = ""))))
  times <- c()
  repeat {
    start <- proc.time()
    model <- ctree(y ~ ., train, weights = weights, controls = controls)
    times <- c(times, sum((proc.time() - start)[1:2]))
    if (sum(times) >= budget) break
  }
  proba <- do.call(rbind, treeresponse(model, newdata = test))
  writeLines(
    c(
      paste(min(times), length(unique(where(model)[weights > 0]))),
      apply(proba, 1, paste, collapse = " ")
    ),
    paste0(job[1], ".out")
  )
}
