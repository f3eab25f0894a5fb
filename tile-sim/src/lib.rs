//! A PTX simulator that runs kernels thread by thread and checks them.
