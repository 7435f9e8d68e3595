TP=${TP:-2}
ARGS=(--num-layers 4 --hidden-size $((64 * TP)) --num-attention-heads 4 --vocab-size 512)
case $TP in 1) ;; *) ARGS+=(--sequence-parallel) ;; esac
if [[ $1 == moe ]]; then MORE="--moe-grouped-gemm"; fi
srun bash -c "python pretrain_gpt.py ${ARGS[*]} $MORE --num-experts 4 --moe-layer-freq '[0]+[1]*3' \
  --tensor-model-parallel-size $TP --pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et|(t)*3L'"
