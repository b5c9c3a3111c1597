# No curves. The console and train.log still show the losses.
{}
