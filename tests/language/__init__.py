"""What a program means: `te`, its dtypes and functions, indices, and the errors for mistakes."""
