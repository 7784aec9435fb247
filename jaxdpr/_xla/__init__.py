"""All that depends on a compiler, a device or a version of JAX.

The rest of the package states what to compute, and calls the operations here. Each has a plain
meaning, such as a sum or the k smallest values, and hides how XLA is made to do it quickly.
Where devices differ, the choice follows the device that a program is traced for.
"""
