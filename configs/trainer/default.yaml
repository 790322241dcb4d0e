# Arguments of Lightning's Trainer. Others can be set too, as in trainer.max_steps=100.
# A backbone that leaves parameters unused needs trainer.strategy=ddp_find_unused_parameters_true.
accelerator: auto # a CUDA GPU if there is one, or else the CPU
devices: 1
precision: auto # bf16-mixed where the hardware has it, 16-mixed on a V100 or T4, or else 32-true
log_every_n_steps: 10
num_sanity_val_steps: 0
enable_model_summary: false
# enable_progress_bar, left unset, gives bars in a terminal and plain lines elsewhere.
