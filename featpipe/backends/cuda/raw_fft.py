from featpipe.backends.cuda.on_host import on_host

Kernel = on_host
