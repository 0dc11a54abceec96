"""`torch.compile(model, backend="tilefuse")`.

    rewrite    the entry point: swaps parts of Dynamo's graph for our calls, then runs Inductor
    effects    the modes that each node runs in, and the memory that it may write
    layers     opens PyTorch's own attention layers, which Dynamo keeps as one node
    prepare    removes updates in place and implicit casts that would split a region
    shadow     the ATen ops behind each node, on which regions are found
    products   matrix products and `scaled_dot_product_attention`, as the shadow records them
    attention  finds product, softmax, product
    terms      one element of a tensor, as a function of the positions in the scores
    masks      splits such a term into a score and a mask
    rows       finds norms, rotary embeddings, gates and losses, with the arithmetic around them
    cliffs     what is left alone because we run it slower
    region     translates a region, and puts its call in Dynamo's graph
    seeds      draws the seeds of all dropouts at once
    detours    restates calls that PyTorch runs slowly, such as a patch embedding
    warmup     compiles the calls' kernels while Inductor compiles the rest
    report     `tilefuse.explain`

Any other node stays just as Dynamo made it.
"""
