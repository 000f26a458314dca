"""Write a sensor model or a layer as C, and check the code before it is kept."""
